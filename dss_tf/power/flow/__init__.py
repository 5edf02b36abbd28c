"""The batched power flow."""
