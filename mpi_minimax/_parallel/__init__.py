"""Ranks: finding them, starting them, stopping them and agreeing among them."""
