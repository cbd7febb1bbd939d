"""The code generation that every GPU back end shares."""
