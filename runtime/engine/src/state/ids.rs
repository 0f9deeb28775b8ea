//! The numbers that a job gives out.

/// Numbers steps, targets, chunks and spilled batches from one rising count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ids {
    pub next: u64,
}

impl Ids {
    pub fn take(&mut self) -> u64 {
        self.next += 1;
        self.next - 1
    }
}
