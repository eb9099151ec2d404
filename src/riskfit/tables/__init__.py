"""Tables as clinics keep them."""
