//! The engine, the image, zones and their link.

mod guest;
mod link;
mod zones;
