//! Joins the tuples that share a key and a window.

use anyhow::{Context, ensure};
use squall_topology::{DEFAULT_STREAM, Output, Result, Row, Streams, TaskContext, Value, ValueRef};

use super::{Aggregate, Windows};
use crate::Group;

/// Joins a bolt's first input with each of the others, on the fields that they are grouped by. It
/// emits every combination of their tuples. A null in a key matches nothing.
#[derive(Clone, Debug)]
pub struct Join {
    left: bool,
    /// The name to emit, and `field` or `component.field`.
    select: Vec<(String, String)>,
    /// Of each of those, its input and its column.
    places: Vec<(usize, usize)>,
    inputs: usize,
}

impl Join {
    /// `select` names each field to emit: `component.field`, or just `field` for that of the first
    /// input that has it. It is emitted as `field`.
    pub fn inner(select: &[&str]) -> Self {
        let name = |path: &str| path.rsplit('.').next().unwrap_or(path).to_owned();
        Self::renaming(select.iter().map(|&path| (name(path), path.to_owned())))
    }

    /// As [`Self::inner`], with the name to emit before each.
    pub fn renaming(select: impl IntoIterator<Item = (String, String)>) -> Self {
        Self { left: false, select: select.into_iter().collect(), places: Vec::new(), inputs: 0 }
    }

    /// Keeps the first input's tuples that have no match, with nulls for what is missing.
    pub fn left(self) -> Self {
        Self { left: true, ..self }
    }

    fn locate(&self, inputs: &[(&str, &[String])]) -> Result<Vec<(usize, usize)>> {
        let place = |(_, path): &(String, String)| {
            let column = |(input, (component, fields)): (usize, &(&str, &[String]))| {
                let field = path.strip_prefix(component).and_then(|rest| rest.strip_prefix('.'));
                Some((input, fields.iter().position(|name| name == field.unwrap_or(path))?))
            };
            inputs.iter().enumerate().find_map(column).with_context(|| {
                let all = inputs
                    .iter()
                    .map(|(name, fields)| format!("`{name}` has {}", fields.join(", ")));
                format!("no input has `{path}`: {}", Vec::from_iter(all).join("; "))
            })
        };
        self.select.iter().map(place).collect()
    }
}

impl Aggregate for Join {
    type Input<'a> = Row<'a>;
    /// By input, its tuples. Each has a value for every field that is selected of it.
    type Value = Vec<Vec<Vec<Value>>>;

    fn declare(&self, _: &Windows, streams: &mut Streams) -> Result<()> {
        let (feeds, fields) = (streams.feeds(), streams.inputs());
        ensure!(feeds.len() >= 2, "a join needs at least two inputs");
        let width = feeds[0].key().map(<[_]>::len);
        ensure!(
            feeds.iter().all(|feed| feed.key().is_some_and(|key| Some(key.len()) == width)),
            "each input of a join needs the fields grouping, by the fields that it is joined on"
        );
        self.locate(&Vec::from_iter(
            feeds.iter().zip(fields).map(|(feed, it)| (&*feed.component, &it[..])),
        ))?;
        streams.fix_input_order();
        streams.fields(DEFAULT_STREAM, &Vec::from_iter(self.select.iter().map(|(name, _)| name)));
        Ok(())
    }

    fn describe(&self) -> String {
        format!(
            "joining {}",
            Vec::from_iter(self.select.iter().map(|(_, path)| &**path)).join(", ")
        )
    }

    fn prepare(&mut self, context: &TaskContext) -> Result<()> {
        let sources = context.component().inputs.iter().map(|input| context.plan().source(input));
        let inputs =
            Vec::from_iter(sources.map(|(source, stream)| (&*source.name, &stream.fields[..])));
        (self.places, self.inputs) = (self.locate(&inputs)?, inputs.len());
        Ok(())
    }

    fn add(&mut self, sides: &mut Self::Value, row: Row, from: usize) -> Result<()> {
        sides.resize(self.inputs, Vec::new());
        let selected = self.places.iter().filter(|&&(input, _)| input == from);
        sides[from].push(selected.map(|&(_, column)| row.value_at(column).to_value()).collect());
        Ok(())
    }

    fn merge(&mut self, sides: &mut Self::Value, others: &Self::Value) {
        sides.iter_mut().zip(others).for_each(|(side, other)| side.extend_from_slice(other));
    }

    fn emit(
        &mut self,
        Group { key, value: sides, .. }: Group<Self::Value>,
        out: &mut Output,
    ) -> Result<()> {
        let can_match = key.values().all(|value| value != ValueRef::Null);
        let sides = sides
            .iter()
            .enumerate()
            .map(|(input, it)| if input == 0 || can_match { &it[..] } else { &[] });
        let sides = Vec::from_iter(sides);
        if sides
            .iter()
            .enumerate()
            .any(|(input, side)| side.is_empty() && (input == 0 || !self.left))
        {
            return Ok(());
        }
        // Which tuple of each side, counted like the digits of a number.
        let mut chosen = vec![0; sides.len()];
        loop {
            let mut values = Vec::from_iter(
                sides.iter().zip(&chosen).map(|(side, &at)| side.get(at).into_iter().flatten()),
            );
            out.emit(Vec::from_iter(self.places.iter().map(|&(input, _)| values[input].next())));
            let Some(digit) =
                (0..sides.len()).rfind(|&input| chosen[input] + 1 < sides[input].len())
            else {
                return Ok(());
            };
            chosen[digit] += 1;
            chosen[digit + 1..].fill(0);
        }
    }
}
