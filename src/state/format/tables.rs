//! Turns a table of stored names into types of their own, and converts the code's types from and to those.

/// A row is `"key" => field: Type`. After `|` stands the test for a value that is left out, and
/// after `without` the fields that are not stored.
macro_rules! records {
    ($($name:ident {
        $($key:literal => $field:ident: $type:ty $(| $is_left_out:literal)?,)*
    } $(without $unstored:ident)?;)*) => {$(
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                #[derive(Serialize)]
                struct Stored<'a> {$(
                    #[serde(rename = $key $(, skip_serializing_if = $is_left_out)?)]
                    $field: &'a $type,
                )*}
                Stored { $($field: &self.$field,)* }.serialize(serializer)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
                #[derive(Deserialize)]
                struct Stored {$(
                    #[serde(rename = $key $(, default, skip_serializing_if = $is_left_out)?)]
                    $field: $type,
                )*}
                let stored = Stored::deserialize(source)?;
                Ok(Self { $($field: stored.$field,)* $($unstored: None)? })
            }
        }
    )*};
}

/// A row is `"word" => Variant`, or `"word" => Variant(value: Type)`.
macro_rules! choices {
    ($($name:ident {
        $($word:literal => $variant:ident $(($value:ident: $type:ty))?,)*
    };)*) => {$(const _: () = {
        #[derive(Serialize, Deserialize)]
        enum Stored { $(#[serde(rename = $word)] $variant $(($type))?,)* }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let stored = match self {
                    $(Self::$variant $(($value))? => Stored::$variant $(($value.to_owned()))?,)*
                };
                stored.serialize(serializer)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
                Ok(match Stored::deserialize(source)? {
                    $(Stored::$variant $(($value))? => Self::$variant $(($value))?,)*
                })
            }
        }
    };)*};
}

pub(super) use {choices, records};
