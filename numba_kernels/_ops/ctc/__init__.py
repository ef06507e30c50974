"""Connectionist temporal classification: the loss, its gradient and forced alignment."""
