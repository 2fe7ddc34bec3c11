//! The macro behind [`crate::entities`].

/// Turns each entity's list of fields into its struct, its decoder and its columns.
macro_rules! entities {
    ($(
        $(#[$meta:meta])*
        $entity:ident {
            $($column:ident: $type:ty = $path:literal $(or $default:expr)?,)+
        }
        $(+ ruled { $($ruled:ident: $ruled_type:ty = $ruled_path:literal,)+ })?
        $(+ nested { $nested:ident: $nested_type:ty = $nested_path:literal, })?
    )+) => {
        use $crate::column::{ColumnReader, ColumnVisitor, Use};
        use $crate::field::{Field, Fields};
        use $crate::json::Misfit;
        use $crate::kind::Kind;

        $(
            $(#[$meta])*
            #[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
            // A waiting snapshot that was stored before a field was added still opens.
            #[serde(default)]
            pub struct $entity {
                $(pub $column: $type,)+
                $($(pub $ruled: $ruled_type,)+)?
                $(pub $nested: $nested_type,)?
            }
        )+

        /// The fields of a snapshot.
        #[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        pub enum Body {
            $($entity($entity),)+
        }

        impl Body {
            pub fn kind(&self) -> Kind {
                match self {
                    $(Self::$entity(_) => Kind::$entity,)+
                }
            }

            pub(crate) fn blank(kind: Kind) -> Self {
                match kind {
                    $(Kind::$entity => Self::$entity($entity::default()),)+
                }
            }

            pub(crate) fn decode(kind: Kind, fields: &mut Fields<'_, '_>) -> Result<Self, Misfit> {
                Ok(match kind {$(
                    Kind::$entity => Self::$entity($entity {
                        $($column: fields.get_or($path, <$type>::absent()$(.or(Some($default)))?)?,)+
                        $($($ruled: fields.get($ruled_path)?,)+)?
                        $($nested: fields.get($nested_path)?,)?
                    }),
                )+})
            }

            pub fn load(kind: Kind, reader: &mut impl ColumnReader) -> anyhow::Result<Self> {
                Ok(match kind {$(
                    Kind::$entity => Self::$entity($entity {
                        $($column: reader.read()?,)+
                        $($($ruled: reader.read()?,)+)?
                        $($nested: Default::default(),)?
                    }),
                )+})
            }

            /// Whether both have the same fields, the `ruled` ones aside.
            pub(crate) fn has_plain_fields_of(&self, other: &Self) -> bool {
                match (self, other) {
                    $((Self::$entity(one), Self::$entity(other)) => $(one.$column == other.$column)&&+,)+
                    _ => false,
                }
            }

            pub(crate) fn visit(&self, visitor: &mut impl ColumnVisitor) {
                match self {$(
                    Self::$entity(entity) => {
                        $(visitor.visit($crate::declare::column_name(stringify!($column)), Use::Both, &entity.$column);)+
                    }
                )+}
            }
        }

        impl Kind {
            /// The columns that [`Body::load`] reads.
            pub fn field_columns(self) -> Vec<&'static str> {
                let names: &[&str] = match self {
                    $(Self::$entity => &[$(stringify!($column),)+ $($(stringify!($ruled),)+)?],)+
                };
                names.iter().copied().map($crate::declare::column_name).collect()
            }
        }
    };
}

pub(crate) use entities;

#[inline]
pub(crate) fn column_name(identifier: &'static str) -> &'static str {
    identifier.strip_prefix("r#").unwrap_or(identifier)
}
