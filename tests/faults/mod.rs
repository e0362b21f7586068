//! Faults of the host. Each must leave a session that resumes whole, an audit log that verifies, and no container.

mod crowd;
mod full_disk;
mod killed;
