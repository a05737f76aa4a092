"""Where Topoloom meets other systems: LangChain, HTTP, batches and Temporal."""
