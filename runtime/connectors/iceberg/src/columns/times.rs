//! Dates and times, between the model's text and Iceberg's days and microseconds.

use jiff::{
    SignedDuration,
    civil::{Date, DateTime, Time},
};

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
const SECOND: i64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND;

fn number(digits: &[u8]) -> Option<i64> {
    let mut number = 0;
    for digit in digits {
        number = number * 10 + i64::from(char::from(*digit).to_digit(10)?);
    }
    Some(number)
}

/// `None` unless it is a real day of the years 1 to 9999, which is what every engine reads.
pub fn days(text: &[u8]) -> Option<i64> {
    let [year @ .., b'-', m1, m2, b'-', d1, d2] = text else {
        return None;
    };
    let year = number(year.get(..4).filter(|_| year.len() == 4)?).filter(|&year| year > 0)?;
    let (month, day) = (number(&[*m1, *m2])?, number(&[*d1, *d2])?);
    let date = Date::new(year as i16, month as i8, day as i8).ok()?;
    Some(date.duration_since(EPOCH.date()).as_hours() / 24)
}

/// Of a time of day, or of a span such as `-838:59:59.5`.
pub fn clock_micros(text: &[u8]) -> Option<i64> {
    let (sign, text) = match text {
        [b'-', rest @ ..] => (-1, rest),
        _ => (1, text),
    };
    let point = text.iter().position(|&byte| byte == b'.');
    let (whole, fraction) = point.map_or((text, &[][..]), |at| (&text[..at], &text[at + 1..]));
    let [hours @ .., b':', m1, m2, b':', s1, s2] = whole else {
        return None;
    };
    if hours.len() > 6 || fraction.len() > 6 {
        return None;
    }
    let seconds = number(hours)? * 3600 + number(&[*m1, *m2])? * 60 + number(&[*s1, *s2])?;
    let micros = number(fraction)? * 10_i64.pow(6 - fraction.len() as u32);
    Some(sign * (seconds * SECOND + micros))
}

pub fn moment_micros(text: &[u8]) -> Option<i64> {
    let (date, [b' ', clock @ ..]) = text.split_at_checked(10)? else {
        return None;
    };
    Some(days(date)? * DAY + clock_micros(clock)?)
}

fn moment(micros: i64) -> Option<DateTime> {
    EPOCH.checked_add(SignedDuration::from_micros(micros)).ok()
}

pub fn date_text(days: i64) -> Option<String> {
    Some(moment(days.checked_mul(DAY)?)?.date().to_string())
}

pub fn moment_text(micros: i64) -> Option<String> {
    let moment = moment(micros)?;
    let clock = moment.time().duration_since(Time::midnight()).as_micros();
    Some(format!("{} {}", moment.date(), clock_text(clock as i64)))
}

pub fn clock_text(micros: i64) -> String {
    let sign = if micros < 0 { "-" } else { "" };
    let (seconds, fraction) = ((micros / SECOND).abs(), (micros % SECOND).abs());
    let (hours, minutes, seconds) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
    format!("{sign}{hours:02}:{minutes:02}:{seconds:02}.{fraction:06}")
}

/// The same text whatever digits of a second its column has, so that widening that changes no value.
pub fn without_trailing_zeros(text: &str) -> String {
    let Some((whole, rest)) = text.split_once('.') else {
        return text.into();
    };
    let (fraction, era) = rest.split_at(rest.find(' ').unwrap_or(rest.len()));
    match fraction.trim_end_matches('0') {
        "" => format!("{whole}{era}"),
        fraction => format!("{whole}.{fraction}{era}"),
    }
}
