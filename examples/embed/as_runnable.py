"""A team as one link of a chain."""

from brief import team
from langchain_core.prompts import PromptTemplate

chain = PromptTemplate.from_template("{product} in {country}") | team.as_runnable()

for piece in chain.stream({"product": "heat pumps", "country": "Norway"}):
    print(piece, end="", flush=True)
