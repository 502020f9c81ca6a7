//! One reversible step in setting up a machine.

use std::fmt::{self, Display};

use super::shell::quote;

/// What a failing command may print, each with what the user should then do.
pub type Advice = &'static [(&'static str, &'static str)];

/// Shell commands, and the commands that take them back. Both run under `sh -e`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// What it does, in the imperative: `turn on IPv4 forwarding`.
    pub description: String,
    pub commands: String,
    /// Recorded before `commands` run, so it must also succeed if they ran in part or not at all.
    /// It holds no keys.
    pub undo: String,
    pub advice: Advice,
    /// Whether it may cut our own login off. The machine then undoes it after a while.
    pub resets_link: bool,
}

impl Change {
    pub fn new(
        description: impl Into<String>,
        commands: impl Into<String>,
        undo: impl Into<String>,
    ) -> Self {
        let description = description.into().replace(char::is_control, " ");
        Self {
            description,
            commands: commands.into(),
            undo: undo.into(),
            advice: &[],
            resets_link: false,
        }
    }

    pub fn advising(self, advice: Advice) -> Self {
        Self { advice, ..self }
    }

    pub fn resetting_link(self) -> Self {
        Self { resets_link: true, ..self }
    }

    /// A step that is never taken back, and so is not recorded.
    pub fn lasting(description: &str, commands: &str) -> Self {
        Self::new(description, commands, "")
    }

    /// Writes `new` to a file of `/proc` or `/sys` that now holds `old`.
    pub fn write(
        description: impl Into<String>,
        path: &str,
        old: impl Display,
        new: impl Display,
    ) -> Self {
        let write = |value: String| format!("echo {value} > {}", quote(path));
        // The file goes with the port that it belongs to.
        let undo = format!("if [ -e {} ]; then {}; fi", quote(path), write(quote(old)));
        Self::new(description, write(quote(new)), undo)
    }
}

/// The commands under their description, as a piece of a shell script.
impl Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "# {}\n{}", self.description, self.commands.trim_end())
    }
}
