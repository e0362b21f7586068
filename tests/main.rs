//! Every test of Picket, in one binary.

mod terminal_text;
