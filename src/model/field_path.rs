//! Paths that reach into lists, and past keys with dots: `spec.pools[name=hot].labels[example.com/tier]`.

use std::fmt;

use serde_json::Value;

use super::Json;

/// In a list, a step is an index, `KEY=VALUE`, or an item's `name` or `metadata.name`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldPath {
    /// Each as it is written, with its brackets.
    pub steps: Vec<String>,
}

/// A step without its brackets.
pub fn bare(step: &str) -> &str {
    let inner = step
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    inner.unwrap_or(step)
}

fn position(items: &[Value], step: &str) -> Option<usize> {
    let is_meant = |item: &Value| match step.split_once('=') {
        Some((key, value)) => item[key] == value,
        None => item["name"] == step || item["metadata"]["name"] == step,
    };
    let index = step.parse().ok().filter(|index| *index < items.len());
    items.iter().position(is_meant).or(index)
}

impl FieldPath {
    pub fn parse(text: &str) -> Self {
        let (mut steps, mut rest) = (Vec::new(), text);
        while !rest.is_empty() {
            let end = if rest.starts_with('[') {
                rest.find(']').map(|end| end + 1)
            } else {
                rest.find(['.', '['])
            };
            let (step, after) = rest.split_at(end.unwrap_or(rest.len()));
            steps.push(step.to_owned());
            rest = after.strip_prefix('.').unwrap_or(after);
        }
        Self { steps }
    }

    /// One step further, into a map.
    pub fn key(&self, key: &str) -> Self {
        if key.contains(['.', '[']) {
            return self.item(key);
        }
        let steps = [&self.steps[..], &[key.to_owned()]].concat();
        Self { steps }
    }

    /// One step further, into a list.
    pub fn item(&self, item: &str) -> Self {
        let steps = [&self.steps[..], &[format!("[{item}]")]].concat();
        Self { steps }
    }

    pub fn join(&self, rest: &Self) -> Self {
        let steps = [&self.steps[..], &rest.steps].concat();
        Self { steps }
    }

    pub fn last(&self) -> &str {
        self.steps.last().map_or("", |step| bare(step))
    }

    pub fn parent(&self) -> Self {
        let steps = self.steps[..self.steps.len().saturating_sub(1)].to_vec();
        Self { steps }
    }

    /// `null` where there is nothing.
    pub fn read<'a>(&self, body: &'a Value) -> &'a Value {
        self.steps.iter().fold(body, |value, step| match value {
            Value::Array(items) => position(items, bare(step)).map_or(&Value::Null, |n| &items[n]),
            _ => &value[bare(step)],
        })
    }

    /// Sets the value, or with `null`, removes it. It makes the maps on its way, but no item of a list.
    pub fn write(&self, body: &mut Value, value: &Value) {
        if self.read(body) == value {
            return;
        }
        let (parent, mut holder) = (self.parent(), body);
        for (index, step) in parent.steps.iter().enumerate() {
            let into_list = parent.steps.get(index + 1);
            let needs_item = into_list.is_some_and(|next| next.starts_with('['));
            holder = match holder {
                Value::Array(items) => match position(items, bare(step)) {
                    Some(index) => &mut items[index],
                    None => return,
                },
                map if needs_item && map[bare(step)].is_null() => return,
                map if map.is_object() || map.is_null() => &mut map[bare(step)],
                _ => return,
            };
        }
        if value.is_null() {
            holder.forget(self.last());
        } else if holder.is_object() || holder.is_null() {
            holder[self.last()] = value.clone();
        }
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, step) in self.steps.iter().enumerate() {
            let dot = if index == 0 || step.starts_with('[') {
                ""
            } else {
                "."
            };
            write!(f, "{dot}{step}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_path_reads_and_writes_what_it_names_and_prints_as_it_was_written() {
        let pools = json!([{"name": "a", "role": "hot"}, {"metadata": {"name": "b"}}]);
        let body = json!({"spec": {"pools": pools}});
        for (text, pointer) in [
            ("spec.pools[a].size", Some("/spec/pools/0/size")),
            ("spec.pools[role=hot].size", Some("/spec/pools/0/size")),
            ("spec.pools[b].disk.size", Some("/spec/pools/1/disk/size")),
            ("spec.pools[1].size", Some("/spec/pools/1/size")),
            ("spec.labels[a.b/c]", Some("/spec/labels/a.b~1c")),
            ("spec.pools[c].size", None),
            ("spec.racks[c].size", None),
        ] {
            let (path, mut changed) = (FieldPath::parse(text), body.clone());
            assert_eq!(path.to_string(), text);
            path.write(&mut changed, &json!(7));
            match pointer {
                Some(pointer) => assert_eq!(changed.pointer(pointer), Some(&json!(7)), "{text}"),
                None => assert_eq!(changed, body, "{text}"),
            }
            assert_eq!(path.read(&changed) == 7, pointer.is_some(), "{text}");
        }
    }
}
