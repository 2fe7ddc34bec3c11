//! Exact decimals. Nothing here passes through a float, and all rounding is half away from zero.

use std::fmt;
use std::num::NonZeroU64;

use rust_decimal::{Decimal, RoundingStrategy};
use serde::{Deserialize, Serialize};

/// A decimal of at least 0 with `PLACES` places, held as a count of its smallest unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Fixed<const PLACES: u32>(pub u64);

/// Money or an area.
pub type Amount = Fixed<2>;

/// A share of a whole.
pub type Ratio = Fixed<4>;

impl<const PLACES: u32> Fixed<PLACES> {
    const ONE: u64 = 10_u64.pow(PLACES);

    /// Rounds to `PLACES` places; `None` if the value is negative or too large.
    pub fn rounded(value: Decimal) -> Option<Self> {
        if value < Decimal::ZERO {
            return None;
        }
        let value = value.round_dp_with_strategy(PLACES, RoundingStrategy::MidpointAwayFromZero);
        u64::try_from(value.mantissa() * 10_i128.pow(PLACES - value.scale())).ok().map(Self)
    }

    /// The rounded quotient of two quantities in the same unit; `None` if the divisor is 0.
    pub fn quotient(dividend: i128, divisor: i128) -> Option<Self> {
        let units = (2 * dividend * i128::from(Self::ONE) + divisor).checked_div(2 * divisor)?;
        u64::try_from(units).ok().map(Self)
    }

    /// The text in pieces, which is several times quicker than formatting it.
    pub(crate) fn spell<'a>(self, whole: &'a mut itoa::Buffer, fraction: &'a mut itoa::Buffer) -> [&'a str; 3] {
        // The added 1 keeps the fraction's leading zeros.
        [whole.format(self.0 / Self::ONE), ".", &fraction.format(Self::ONE + self.0 % Self::ONE)[1..]]
    }

    pub fn to_decimal(self) -> Decimal {
        Decimal::from_i128_with_scale(self.0.into(), PLACES)
    }
}

impl Amount {
    /// Incoming amounts stay below 10^15, so a price per square metre always fits.
    pub const LIMIT: Self = Self(10_u64.pow(17));
}

impl<const PLACES: u32> fmt::Display for Fixed<PLACES> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.spell(&mut itoa::Buffer::new(), &mut itoa::Buffer::new())
            .into_iter()
            .try_for_each(|part| f.write_str(part))
    }
}

/// A sum of amounts, some of which may count against it, in hundredths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Balance(pub i128);

impl Balance {
    pub fn of(mut value: Decimal) -> Self {
        value.rescale(2);
        Self(value.mantissa())
    }

    pub fn to_decimal(self) -> Decimal {
        Decimal::from_i128_with_scale(self.0, 2)
    }
}

/// An amount of money above 0. Talent's 0 means "no price", which is `None`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Price(NonZeroU64);

impl Price {
    pub fn new(amount: Amount) -> Option<Self> {
        NonZeroU64::new(amount.0).map(Self)
    }

    pub fn amount(self) -> Amount {
        Fixed(self.0.get())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotients_round_half_away_from_zero() {
        assert_eq!(Amount::quotient(1, 8).unwrap().to_string(), "0.13");
        assert_eq!(Ratio::quotient(2, 3).unwrap().to_string(), "0.6667");
        assert_eq!(Ratio::quotient(0, 3).unwrap().to_string(), "0.0000");
        assert_eq!(Ratio::quotient(0, 0), None);
    }

    #[test]
    fn the_highest_price_over_the_smallest_area_fits() {
        let highest = i128::from(Amount::LIMIT.0 - 1);
        assert_eq!(Amount::quotient(highest, 1).unwrap().to_string(), "99999999999999999.00");
    }
}
