"""What a query can ask. Each question is one module, and `catalogue.py` lists them.

`question.py` and `figures.py` say what a question must provide.
See docs/internals/adding-a-question.md.
"""
