"""What an item's score holds beside the product of query and embedding. `registry.TERMS` lists the terms."""
