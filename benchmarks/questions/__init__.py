"""The accuracy of a product team's whole report, on one budget."""
