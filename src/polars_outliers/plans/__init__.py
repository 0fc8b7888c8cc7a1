"""Lazy plans that the verbs and Model share: learn, attach fences, act."""
