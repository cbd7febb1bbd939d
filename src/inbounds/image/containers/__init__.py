"""Containers: file formats that hold the streams of codecs, such as TIFF and DICOM.

A container finds each stream's bytes and says what it knows of them. It decodes nothing itself.
"""
