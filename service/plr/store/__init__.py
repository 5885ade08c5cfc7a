"""What a server keeps: recordings, models and the ledger of jobs. The store is the truth."""
