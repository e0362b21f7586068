//! Every test of Picket, in one binary.
