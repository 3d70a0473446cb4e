use crate::FromRow;
use crate::plan::Stream;

/// The stream that `emit` writes to, and that an input reads unless it names another.
pub const DEFAULT_STREAM: &str = "default";

/// Where a component declares what it emits.
#[derive(Clone, Debug, Default)]
pub struct Streams {
    pub(crate) declared: Vec<Stream>,
    pub(crate) inputs: Vec<Vec<String>>,
    pub(crate) feeds: Vec<Feed>,
    pub(crate) parallelism: u32,
    pub(crate) has_ordered_inputs: bool,
}

/// How one of a bolt's inputs reaches it.
#[derive(Clone, Debug)]
pub struct Feed {
    pub component: String,
    pub grouping: crate::Grouping,
    /// Whether it brings a watermark.
    pub timed: bool,
    /// The field of this input that the watermark follows, if its source has an event time.
    pub time_field: Option<String>,
}

impl Feed {
    /// The fields of [`Output::key`](crate::Output::key), if it is routed by key.
    pub fn key(&self) -> Option<&[String]> {
        self.grouping.state_key()
    }
}

impl Streams {
    /// Gives the default stream the fields of `T`.
    pub fn emits<'a, T: FromRow<'a>>(&mut self) -> &mut Self {
        self.stream::<T>(DEFAULT_STREAM)
    }

    /// Declares a stream with the fields of `T`.
    pub fn stream<'a, T: FromRow<'a>>(&mut self, name: &str) -> &mut Self {
        self.fields(name, T::READS)
    }

    /// Declares a stream by the names of its fields. This replaces an earlier declaration of it.
    pub fn fields(&mut self, name: &str, fields: &[impl AsRef<str>]) -> &mut Self {
        let fields = fields.iter().map(|field| field.as_ref().to_owned()).collect();
        self.declared.retain(|stream| stream.name != name);
        self.declared.push(Stream { name: name.to_owned(), fields });
        self
    }

    /// The fields of each of the bolt's inputs, for a bolt whose output follows its input.
    pub fn inputs(&self) -> &[Vec<String>] {
        &self.inputs
    }

    /// The fields that every input has, in the same order. `None` if they differ.
    pub fn common_fields(&self) -> Option<&[String]> {
        let first = self.inputs.first().map_or(&[][..], Vec::as_slice);
        self.inputs.iter().all(|other| other == first).then_some(first)
    }

    /// Says that the bolt's state tells its inputs apart by their order, so that a build with other
    /// inputs, or the same in another order, cannot take it over.
    pub fn fix_input_order(&mut self) -> &mut Self {
        self.has_ordered_inputs = true;
        self
    }

    pub fn parallelism(&self) -> u32 {
        self.parallelism
    }

    /// In the order of [`Self::inputs`].
    pub fn feeds(&self) -> &[Feed] {
        &self.feeds
    }
}
