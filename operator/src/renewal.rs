//! When a job's certificate is renewed, and in which steps.
//!
//! Kubelets bring a changed Secret to its pods late, and each in its own time. So a renewal is
//! three versions of the Secret, each at least the mount delay after the one before:
//!
//! | Step     | Shows | Accepts  |
//! |----------|-------|----------|
//! | Announce | old   | old, new |
//! | Switch   | new   | old, new |
//! | Forget   | new   | new      |
//!
//! No two pods are then more than one version apart, and each version accepts what its neighbours
//! show, so every handshake works. A step follows from the Secret and the time alone, and is
//! written only over the version that it was decided from. So any operator can take the next, and
//! two cannot both. A renewal begins with a third of the lifetime left, and the new certificate is
//! everywhere after two delays, which leaves the rest for skewed clocks and an absent operator.
//!
//! The steps are skipped where they would protect nothing: if there is no pod, or if the
//! certificate has expired.

use tailrace_crds::GoDuration;

use crate::authority::{Identity, Keyring, NEVER};

/// A third of the lifetime must hold two delays, with time to spare.
const DELAYS_IN_LIFETIME: u64 = 10;
const LONGEST_SECONDS: u64 = 87_600 * 3600;

/// The operator's flags for its jobs' certificates.
#[derive(clap::Args, Clone, Copy)]
pub struct Policy {
    /// How long a job's certificate is valid. It is renewed when a third of this is left.
    #[arg(
        long = "certificate-lifetime",
        value_name = "DURATION",
        default_value = "2160h",
        value_parser = seconds
    )]
    lifetime_seconds: u64,
    /// The longest that a kubelet takes to bring a changed Secret to a pod.
    #[arg(
        long = "certificate-mount-delay",
        value_name = "DURATION",
        default_value = "5m",
        value_parser = seconds
    )]
    mount_delay_seconds: u64,
}

fn seconds(text: &str) -> Result<u64, &'static str> {
    let seconds = GoDuration::from(text).get().map(|time| time.as_secs());
    seconds
        .filter(|seconds| (1..=LONGEST_SECONDS).contains(seconds))
        .ok_or("must be a duration from 1s to 87600h, in h, m or s, such as 720h")
}

/// The pods that have a job's Secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holders {
    /// There are none, and none is wanted.
    Resting,
    /// There are none yet.
    Starting,
    Running,
    /// Some are of a release that knows only the certificate with no expiry.
    Outdated,
}

/// One change to a job's Secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Announce,
    Switch,
    Forget,
    /// All three at once.
    Replace,
}

impl Policy {
    pub fn validate(&self) -> anyhow::Result<()> {
        let least = self.mount_delay_seconds * DELAYS_IN_LIFETIME;
        anyhow::ensure!(
            self.lifetime_seconds >= least,
            "--certificate-lifetime (the chart's certificates.lifetime) must be at least \
             {DELAYS_IN_LIFETIME} times --certificate-mount-delay; raise it to {least}s or more"
        );
        Ok(())
    }

    pub fn issue(&self, now: u64) -> Result<Identity, rcgen::Error> {
        Identity::issue(now, now + self.lifetime_seconds)
    }

    /// `now` is in Unix seconds.
    pub fn next_step(&self, keyring: &Keyring, holders: Holders, now: u64) -> Option<Step> {
        let left = |identity: &Identity| identity.expires.saturating_sub(now);
        let is_old = |identity: &Identity| left(identity) <= self.lifetime_seconds / 3;
        let current = &keyring.current;
        // It has no expiry, or the lifetime has been shortened since.
        let lasts_too_long = left(current) > self.lifetime_seconds + self.mount_delay_seconds;
        let is_under_way = keyring.previous.is_some() || keyring.next.is_some();
        let is_due = lasts_too_long || is_old(current);
        match holders {
            Holders::Resting => return (is_under_way || lasts_too_long).then_some(Step::Replace),
            Holders::Starting => return (is_under_way || is_due).then_some(Step::Replace),
            Holders::Outdated if current.expires == NEVER => return None,
            Holders::Outdated | Holders::Running => {}
        }

        let has_expired = left(current) == 0;
        let has_spread = now.abs_diff(keyring.changed) >= self.mount_delay_seconds;
        if !has_spread && !has_expired {
            None
        } else if keyring.next.as_ref().is_some_and(|next| !is_old(next)) {
            Some(Step::Switch)
        } else if has_expired {
            Some(Step::Replace)
        } else if is_due || keyring.next.is_some() {
            Some(Step::Announce)
        } else {
            keyring.previous.is_some().then_some(Step::Forget)
        }
    }

    pub fn take(&self, step: Step, keyring: &mut Keyring, now: u64) -> Result<(), rcgen::Error> {
        match step {
            Step::Announce => keyring.next = Some(self.issue(now)?),
            Step::Switch => {
                if let Some(next) = keyring.next.take() {
                    let old = std::mem::replace(&mut keyring.current, next);
                    keyring.previous = Some(old.authority);
                }
            }
            Step::Forget => keyring.previous = None,
            Step::Replace => *keyring = Keyring::new(self.issue(now)?, now),
        }
        keyring.changed = now;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{Holders::*, Step::*, *};
    use crate::authority::tests::{START, accepts};

    const DELAY: u64 = 300;
    const LIFETIME: u64 = DELAY * DELAYS_IN_LIFETIME;
    const POLICY: Policy = Policy {
        lifetime_seconds: LIFETIME,
        mount_delay_seconds: DELAY,
    };
    const TICK: u64 = 50;
    const SKEW: u64 = 60;

    /// A job's Secret through simulated time.
    struct History {
        now: u64,
        versions: Vec<Keyring>,
    }

    impl History {
        fn of(first: Identity) -> Self {
            Self {
                now: START,
                versions: vec![Keyring::new(first, START)],
            }
        }

        fn fresh() -> Self {
            Self::of(POLICY.issue(START).unwrap())
        }

        fn of_earlier_release() -> Self {
            let for_ages = Identity::issue(START, START + LONGEST_SECONDS).unwrap();
            let mut files = Keyring::new(for_ages, START).files();
            files.retain(|name, _| !name.ends_with(".json"));
            assert!(Keyring::read(&files).is_none());
            Self::of(Identity::unexpiring(&files).unwrap())
        }

        fn latest(&self) -> &Keyring {
            self.versions.last().unwrap()
        }

        fn take(&mut self, step: Step) {
            // Through the Secret, as an operator that has just started would have it.
            let mut keyring = Keyring::read(&self.latest().files()).unwrap();
            POLICY.take(step, &mut keyring, self.now).unwrap();
            self.versions.push(keyring);
        }

        fn pass(&mut self, holders: Holders) -> Option<Step> {
            let step = POLICY.next_step(self.latest(), holders, self.now)?;
            self.take(step);
            Some(step)
        }

        /// All along, the versions that some pod may have must accept each other.
        fn run(&mut self, holders: Holders, seconds: u64) -> Vec<Step> {
            let mut steps = Vec::new();
            for _ in 0..seconds / TICK {
                self.now += TICK;
                steps.extend(self.pass(holders));
                let has_spread = |version: &Keyring| version.changed + DELAY <= self.now;
                let oldest = self.versions.iter().rposition(has_spread).unwrap_or(0);
                for one in &self.versions[oldest..] {
                    for other in &self.versions[oldest..] {
                        for clock in [self.now - SKEW, self.now + SKEW] {
                            assert!(accepts(one, &other.current, clock), "after {steps:?}");
                        }
                    }
                }
            }
            steps
        }

        fn accepts_the_first(&self) -> bool {
            accepts(self.latest(), &self.versions[0].current, self.now)
        }
    }

    #[test]
    fn renewals_fail_no_handshake_and_end_the_old_key_before_it_expires() {
        let mut history = History::fresh();
        let steps = history.run(Running, LIFETIME - DELAY);
        assert_eq!(steps, [Announce, Switch, Forget]);
        assert!(!history.accepts_the_first());
        let steps = history.run(Running, 2 * LIFETIME);
        assert_eq!(steps, [Announce, Switch, Forget].repeat(3));
    }

    #[test]
    fn a_certificate_with_no_expiry_is_replaced_once_the_outdated_pods_are_gone() {
        let mut history = History::of_earlier_release();
        assert!(history.run(Outdated, 2 * LIFETIME).is_empty());
        assert!(history.accepts_the_first());
        assert_eq!(history.run(Running, 3 * DELAY), [Announce, Switch, Forget]);
        assert!(!history.accepts_the_first());

        let mut history = History::of_earlier_release();
        assert_eq!(history.pass(Resting), Some(Replace));
        assert!(!history.accepts_the_first());
    }

    #[test]
    fn a_certificate_that_grew_old_while_announced_is_never_shown() {
        let mut history = History::of_earlier_release();
        assert_eq!(history.run(Running, DELAY), [Announce]);
        history.now += LIFETIME;
        assert_eq!(history.run(Running, 3 * DELAY), [Announce, Switch, Forget]);
    }

    #[test]
    fn a_lost_secret_is_renewed_from_any_step_with_no_failed_handshake() {
        for seconds in [DELAY, 7 * DELAY, 8 * DELAY] {
            let mut history = History::fresh();
            history.run(Running, seconds);
            let lost = history.latest().clone();
            history.take(Announce);
            assert_eq!(history.run(Running, 2 * DELAY), [Switch, Forget]);
            for identity in lost.next.iter().chain([&lost.current]) {
                assert!(!accepts(history.latest(), identity, history.now));
            }
        }
    }

    #[test]
    fn an_operator_that_was_away_past_the_expiry_mends_it_in_one_step() {
        for (ran, away, step) in [
            (DELAY, LIFETIME, Replace),
            (7 * DELAY, 4 * DELAY, Switch),
            (7 * DELAY, LIFETIME, Replace),
            (8 * DELAY, LIFETIME, Replace),
        ] {
            let mut history = History::fresh();
            history.run(Running, ran);
            history.now += away;
            assert_eq!(history.pass(Running), Some(step));
            history.now += DELAY;
            assert!(!history.run(Running, LIFETIME).contains(&Replace));
        }
    }

    #[test]
    fn a_job_with_no_pods_is_left_alone_until_it_starts() {
        for rest in [LIFETIME - 1, 5 * LIFETIME] {
            let mut history = History::fresh();
            assert_eq!(history.pass(Starting), None);
            history.now += rest;
            assert_eq!(history.pass(Resting), None);
            assert_eq!(history.pass(Starting), Some(Replace));
            assert_eq!(history.pass(Starting), None);
        }
    }

    #[test]
    fn a_lifetime_must_be_a_duration_with_room_for_a_renewal() {
        assert_eq!(seconds("2160h"), Ok(90 * 24 * 3600));
        for text in ["", "90d", "90", "0", "10ms", "-1h", "87601h"] {
            assert!(seconds(text).is_err(), "{text}");
        }
        assert!(POLICY.validate().is_ok());
        let hurried = Policy {
            lifetime_seconds: LIFETIME - 1,
            ..POLICY
        };
        assert!(hurried.validate().is_err());
    }
}
