"""Pictures for people to look at: tiles with overlays, and contact sheets of them."""
