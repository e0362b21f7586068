//! Serde support for Pi's JSON, which later releases and extensions add to.

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serializer};
use serde_json::Value;

/// Fields that Picket does not know. They are written back as they were read.
pub type Extra = serde_json::Map<String, Value>;

/// Declares an enum that is tagged by one field and keeps an object with an unknown tag whole. A known tag with the
/// wrong fields is an error, which serde's own `untagged` fallback would hide.
macro_rules! open_enum {
    ($(#[$doc:meta])* $name:ident by $field:literal { $($tag:literal => $variant:ident($inner:ty),)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, serde::Serialize)]
        #[serde(tag = $field)]
        pub enum $name {
            $(#[serde(rename = $tag)] $variant($inner),)*
            #[serde(untagged)]
            Unknown($crate::json::Extra),
        }

        impl $name {
            #[doc = concat!("The value of the `", $field, "` field.")]
            pub fn tag(&self) -> &str {
                match self {
                    $(Self::$variant(_) => $tag,)*
                    Self::Unknown(fields) => fields.get($field).and_then(|tag| tag.as_str()).unwrap_or_default(),
                }
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                use serde::de::Error;
                let mut fields = $crate::json::Extra::deserialize(deserializer)?;
                match fields.get($field).and_then(|tag| tag.as_str()) {
                    $(Some($tag) => {
                        fields.shift_remove($field);
                        serde_json::from_value(fields.into())
                            .map(Self::$variant)
                            .map_err(|error| D::Error::custom(format_args!("{} `{}`: {error}", $field, $tag)))
                    })*
                    Some(_) => Ok(Self::Unknown(fields)),
                    None => Err(D::Error::missing_field($field)),
                }
            }
        }

        $(impl From<$inner> for $name {
            fn from(inner: $inner) -> Self {
                Self::$variant(inner)
            }
        })*
    };
}
pub(crate) use open_enum;

/// Reads `null` as the default, as Pi does with what untyped extensions hand it.
pub(crate) fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// Tells a field that is `null` from one that is absent.
pub(crate) fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

/// Reads an integer, or an optional one, from any number: JavaScript has only one kind. A fraction is dropped.
pub(crate) fn whole<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<T, D::Error> {
    let value = Value::deserialize(deserializer)?;
    let truncated = value.as_f64().filter(|_| value.is_f64()).map(|number| Value::from(number as i64));
    T::deserialize(truncated.unwrap_or(value)).map_err(D::Error::custom)
}

/// Writes a whole number without a fraction, as JavaScript does.
pub(crate) fn number<S: Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    let whole = *value as i64;
    if whole as f64 == *value { serializer.serialize_i64(whole) } else { serializer.serialize_f64(*value) }
}

/// A JSON object that takes its values by move, where `json!` would copy each again. `None` and `null` are left out.
macro_rules! object {
    ($($key:tt: $value:expr),* $(,)?) => {{
        let mut fields = $crate::json::Extra::new();
        $(match serde_json::Value::from($value) {
            serde_json::Value::Null => {}
            value => drop(fields.insert($key.into(), value)),
        })*
        serde_json::Value::Object(fields)
    }};
}
pub(crate) use object;

/// Lenient reading of a provider's JSON: what is missing or of another type is empty.
pub(crate) trait Lenient {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    fn counted(&self) -> Option<u64>;

    fn count(&self) -> u64 {
        self.counted().unwrap_or_default()
    }
}

impl Lenient for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn counted(&self) -> Option<u64> {
        self.as_f64().map(|number| number as u64)
    }
}

/// Lays `patch` over `base`: objects merge field by field, and anything else replaces.
pub(crate) fn merge(base: &mut Value, patch: &Value) {
    match (base, patch) {
        (Value::Object(base), Value::Object(patch)) => {
            for (name, value) in patch {
                merge(base.entry(name).or_insert(Value::Null), value);
            }
        }
        (base, _) => base.clone_from(patch),
    }
}
