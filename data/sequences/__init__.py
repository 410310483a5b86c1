"""The Beam job that builds each customer's sequence."""
