"""Writes a sample of each stored format, and knows what each must hold when it is opened.

Stored samples are never written again. So the steps and the models here must not change, though a
later release may add tables.
"""
