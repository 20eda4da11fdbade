"""Small fits, solved for every class of every episode at once."""
