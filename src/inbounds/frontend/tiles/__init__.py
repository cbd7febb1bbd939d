"""Translates tile code to code for single threads.

Only the matrix product and the asynchronous copy need IR operations of their own.
"""
