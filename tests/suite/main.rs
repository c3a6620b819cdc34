mod witness;
