//! The quick way to end a container: kill its init from the host.
//!
//! The engine needs some 70 ms to report a kill, but the kernel needs 5 to do it, and an init ends only after every
//! other process in its namespace. The engine then removes the container by itself.

#[cfg(target_os = "linux")]
pub(crate) use linux::Init;

#[cfg(target_os = "linux")]
mod linux {
    use std::fs;
    use std::time::Duration;

    use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
    use tokio::net::unix::pipe::Receiver;

    use crate::docker::Docker;

    const PATIENCE: Duration = Duration::from_secs(5);

    /// A process handle becomes readable when the process has ended, and tokio waits for it as for a pipe.
    pub struct Init(Receiver);

    impl Init {
        /// `None` when the init is not a process that this one can see.
        pub async fn find(engine: &Docker, container: &str) -> Option<Self> {
            let inspected = engine.api.inspect_container(container, None).await.ok()?;
            let pid = i32::try_from(inspected.state?.pid?).ok().filter(|pid| *pid > 0)?;
            let handle = pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok()?;
            // The engine may count in another namespace, where the same number is some other process. These are read
            // after the handle was taken, so they cannot describe an earlier owner of the number.
            let about = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).ok();
            let is_init = about("status")?.lines().any(|line| line.starts_with("NSpid:") && line.ends_with("\t1"));
            let is_ours = about("cgroup")?.contains(&inspected.id?);
            Receiver::from_owned_fd_unchecked(handle).ok().filter(|_| is_init && is_ours).map(Self)
        }

        /// Whether every process of the container has ended.
        pub async fn kill(self) -> bool {
            matches!(pidfd_send_signal(&self.0, Signal::KILL), Ok(()) | Err(rustix::io::Errno::SRCH))
                && matches!(tokio::time::timeout(PATIENCE, self.0.readable()).await, Ok(Ok(_)))
        }
    }
}

/// Elsewhere, containers are in a virtual machine.
#[cfg(not(target_os = "linux"))]
pub(crate) enum Init {}

#[cfg(not(target_os = "linux"))]
impl Init {
    pub async fn find(_: &super::Docker, _: &str) -> Option<Self> {
        None
    }

    pub async fn kill(self) -> bool {
        match self {}
    }
}
