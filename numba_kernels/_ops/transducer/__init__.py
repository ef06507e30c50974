"""The RNN-T (transducer) loss."""
