//! Messages, provider wire formats and the model catalogue.
//!
//! This crate knows no session, zone or keyring: a request brings its own key.
