"""Results as frozen records: what each checkpoint scored, and what follows across them."""
