"""The demo's passage, about an invented railway, and the questions on it."""

PASSAGE = (
    "The Alder Valley Railway has two trains. The Mallard was built in 1938 and carries 288 "
    "passengers. The Puffin was built in 1909 and carries 124 passengers. A day ticket costs 14 "
    "dollars. The workshop that repairs the Puffin is Tolley Engineering. Tolley Engineering "
    "employs 23 people, and the railway employs 61."
)

# Each question, with its right answer if the passage has one. The team never sees these answers.
QUESTIONS: dict[str, str | None] = {
    "How many passengers can the Mallard and the Puffin carry together?": "412",
    "When was the Puffin built?": "1909",
    "How much would 6 day tickets cost?": "84",
    "How many years after the Puffin was the Mallard built?": "29",
    "How many people does the workshop that repairs the Puffin employ?": "23",
    "How many passengers does the Kestrel carry?": None,
}
