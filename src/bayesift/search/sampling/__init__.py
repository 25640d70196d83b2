"""Markov chains over models."""
