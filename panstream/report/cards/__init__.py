"""What the page of numbers says, card by card. templates/parts.html draws any of them."""
