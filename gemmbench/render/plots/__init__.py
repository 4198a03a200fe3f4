"""Charts, and the pictures made from them."""
