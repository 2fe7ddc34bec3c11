//! Named values from a query string or a JSON body.
//!
//! Names match in any letter case, as .NET's do. An unknown name is refused: ignoring a misspelt
//! filter would give a wrong answer that looks right.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use axum::http::Uri;
use uuid::Uuid;

use super::problem::Problem;

/// The value of each of `names`.
pub fn by_name<V, const N: usize>(
    names: [&'static str; N],
    given: impl IntoIterator<Item = (impl AsRef<str>, V)>,
) -> Result<[Parameter<V>; N], Problem> {
    let mut found = names.map(|name| Parameter { name, value: None });
    for (name, value) in given {
        let Some(known) = found.iter_mut().find(|known| known.name.eq_ignore_ascii_case(name.as_ref())) else {
            let known = if names.is_empty() { "no parameters".into() } else { names.join(", ") };
            return Err(Problem::invalid(name.as_ref(), format!("is unknown; this route takes {known}")));
        };
        if known.value.replace(value).is_some() {
            return Err(Problem::invalid(known.name, "is given twice"));
        }
    }
    Ok(found)
}

/// A blank value counts as absent, as forms send it. `_` is the usual name for defeating a cache.
pub fn query<const N: usize>(uri: &Uri, names: [&'static str; N]) -> Result<[Parameter<String>; N], Problem> {
    let given = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let given = given.filter(|(name, value)| name != "_" && !value.trim().is_empty());
    by_name(names, given.map(|(name, value)| (name, value.into_owned())))
}

pub struct Parameter<V> {
    pub name: &'static str,
    pub value: Option<V>,
}

impl Parameter<String> {
    pub fn number<T: FromStr + PartialOrd + Display>(&self, range: RangeInclusive<T>) -> Result<Option<T>, Problem> {
        let parse = |text: &String| {
            text.trim().parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
                Problem::invalid(self.name, format!("must be a whole number from {} to {}", range.start(), range.end()))
            })
        };
        self.value.as_ref().map(parse).transpose()
    }

    pub fn uuid(&self) -> Result<Option<Uuid>, Problem> {
        let parse = |text: &String| text.trim().parse().map_err(|_| Problem::invalid(self.name, "must be a UUID"));
        self.value.as_ref().map(parse).transpose()
    }

    /// The one of `choices` whose name was given, in any letter case.
    pub fn choice<T: Copy>(&self, choices: &[T], name: impl Fn(T) -> &'static str) -> Result<Option<T>, Problem> {
        let find = |text: &String| {
            choices.iter().copied().find(|choice| name(*choice).eq_ignore_ascii_case(text.trim())).ok_or_else(|| {
                let names: Vec<_> = choices.iter().copied().map(&name).collect();
                Problem::invalid(self.name, format!("must be one of {}", names.join(", ")))
            })
        };
        self.value.as_ref().map(find).transpose()
    }

    pub fn text(&self, max_chars: usize) -> Result<&str, Problem> {
        match self.value.as_deref().unwrap_or_default() {
            text if text.contains(char::REPLACEMENT_CHARACTER) => {
                Err(Problem::invalid(self.name, "must be percent-encoded UTF-8"))
            }
            text if text.chars().count() > max_chars => {
                Err(Problem::invalid(self.name, format!("may have at most {max_chars} characters")))
            }
            text => Ok(text),
        }
    }
}
