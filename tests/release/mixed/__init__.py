"""Runs a release's build against today's. scripts/release-check.sh builds both and starts this."""
