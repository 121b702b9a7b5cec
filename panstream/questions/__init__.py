"""What a query can ask. Each question is one module, and `catalogue.py` lists them.

See docs/internals/adding-a-question.md.
"""
