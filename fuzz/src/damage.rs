//! Seeded damage to a sound input, for the property tests of every crate that has a parser. Each
//! has a symbolic link to this file, so it needs no other.

/// What ends, opens or overflows something, in text or in binary.
const TELLING: &[u8] = b"\0\x01\x7f\x80\xff\n\t \"'`\\{}[]()<>:,.;=*&!#$%-09";

/// SplitMix64, so that a seed gives the same input whatever a library's next release does.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mut mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) as usize % bound
    }
}

fn damage(input: &[u8], seed: u64) -> Vec<u8> {
    let mut dice = Dice(seed);
    let mut bytes = input.to_vec();
    for _ in 0..=dice.below(4) {
        if bytes.is_empty() {
            break;
        }
        let at = dice.below(bytes.len());
        let end = bytes.len().min(at + 1 + dice.below(12));
        match dice.below(8) {
            0 => bytes.truncate(at),
            1 => {
                bytes.drain(at..end);
            }
            2 => {
                let repeated = bytes[at..end].repeat(1 + dice.below(80));
                bytes = [&bytes[..at], &repeated[..], &bytes[at..]].concat();
            }
            3 => bytes.insert(at, TELLING[dice.below(TELLING.len())]),
            4 | 5 => bytes[at] = TELLING[dice.below(TELLING.len())],
            _ => bytes[at] ^= 1 << dice.below(8),
        }
    }
    bytes
}

/// `read` returns how much it understood, and panics if a property does not hold. It must
/// understand the sound input, and notice a fair part of the damage.
pub fn assert_withstands(read: fn(&[u8]) -> usize, sound: &[u8], seeds: u64) {
    let understood = read(sound);
    assert!(understood > 0, "the sound input was not understood");
    let mut noticed = 0;
    for seed in 0..seeds {
        let damaged = damage(sound, seed);
        let Ok(found) = std::panic::catch_unwind(|| read(&damaged)) else {
            panic!("seed {seed}: {}", damaged.escape_ascii());
        };
        noticed += u64::from(found != understood);
    }
    assert!(noticed > seeds / 10, "the damage must be real: {noticed}");
}
