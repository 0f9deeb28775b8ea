//! Lets a test kill the process at an exact step of the protocol.

/// In debug builds, `TAILRACE_CRASH_AT=<point>` ends the process there as a kill would.
pub fn crash_point(point: &str) {
    if cfg!(debug_assertions)
        && std::env::var("TAILRACE_CRASH_AT").is_ok_and(|wanted| wanted == point)
    {
        signal_hook::low_level::exit(137);
    }
}
