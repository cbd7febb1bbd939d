"""Translates tile code to code for single threads.

Only the product on tensor cores and the asynchronous copy need IR operations of their own.
"""
