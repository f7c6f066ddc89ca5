//! Places keyvouch's lines so that they win in sshd's configuration, and tests a copy first.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::block;
use super::block::BlockPosition;
use super::edit::{Content, FileEdit, SystemRoot};
use super::templates::{DROP_IN, Templates};
use crate::sshd::config::Directive;
use crate::sshd::settings::{FILES, REVOKED};
use crate::sshd::{EffectiveConfig, Sshd, config, paths};

const NAME: &str = "10-keyvouch.conf";
const HEADING: &str =
    "# Written by `keyvouch-helper install`; `keyvouch-helper uninstall` takes it out.\n";
/// Where a copy of sshd's configuration is tested. A fixed path is safe, since only the holder of
/// the journal's lock uses it.
const PREVIEW: &str = "/run/keyvouch-preview";

pub struct Wiring {
    main: PathBuf,
    /// The path of keyvouch's drop-in file, and the `Include` that reads it. With `None`, the lines
    /// go into `main`, which is sshd_config itself.
    drop_in: Option<(PathBuf, Directive)>,
    /// The lines for sshd's global section. Any that another setting would beat are repeated in
    /// `overrides`, a `Match all` block that takes precedence even over `sshd -o`.
    global: Vec<String>,
    overrides: Vec<String>,
    /// The accounts that `overrides` leaves out, since they keep their own key command.
    exempt: Vec<String>,
    pub is_exclusive: bool,
}

impl Wiring {
    /// The wiring that adds no lines, as after an uninstall.
    pub fn none(sshd: &Sshd) -> Self {
        let is_include = |d: &&Directive| {
            d.keyword == "include" && d.condition.is_none() && d.file == sshd.config
        };
        let drop_in = sshd.directives.iter().filter(is_include).find_map(|include| {
            let takes_it = |pattern: &PathBuf| {
                let text = pattern.to_string_lossy();
                text.rsplit_once('/').is_some_and(|(folder, name)| {
                    let is_local =
                        !folder.starts_with("/usr/") || folder.starts_with("/usr/local/");
                    let is_fixed =
                        !folder.contains(paths::WILDCARDS) && !folder.starts_with("/run/");
                    is_local && is_fixed && paths::matches(name, NAME)
                })
            };
            Some((include.patterns().find(takes_it)?.with_file_name(NAME), include.clone()))
        });
        Self {
            main: sshd.config.clone(),
            drop_in,
            global: Vec::new(),
            overrides: Vec::new(),
            exempt: sshd.own_command_accounts().into_iter().map(String::from).collect(),
            is_exclusive: false,
        }
    }

    /// Works out which lines to add, and where. Key files that an earlier install turned off stay
    /// off, even if `exclusive` is false.
    pub fn new(
        sshd: &Sshd,
        root: &SystemRoot,
        templates: &Templates,
        exclusive: bool,
    ) -> Result<Self> {
        let mut wiring = Self::none(sshd);
        let main = fs::read(root.at(&sshd.config)?)?;
        let blocks = [
            block::find(&main, BlockPosition::Top)?,
            block::find(&main, BlockPosition::FirstMatch)?,
        ];
        let (own, others): (Vec<_>, Vec<_>) = sshd.directives.iter().partition(|d| {
            wiring.drop_in.as_ref().is_some_and(|(path, _)| d.file == *path)
                || (d.file == sshd.config
                    && blocks.iter().flatten().any(|b| b.contains(&(d.line - 1))))
        });
        wiring.is_exclusive = exclusive || own.iter().any(|d| d.keyword == FILES);

        let before_drop_in = wiring.drop_in.as_ref().map_or(0, |(path, include)| {
            let is_after_drop_in = |d: &&Directive| {
                (d.file == include.file && d.line > include.line)
                    || (d.file.parent() == path.parent() && d.file > *path)
            };
            let from = others.iter().position(|d| *d == include).unwrap_or(0);
            from + others[from..].iter().position(is_after_drop_in).unwrap_or(others.len() - from)
        });
        let is_option = |keyword: &str| sshd.options().any(|(name, _)| name == keyword);
        let files = wiring.is_exclusive.then(|| "AuthorizedKeysFile none".to_owned());
        for line in templates.lines(DROP_IN).into_iter().chain(files) {
            let Some((keyword, _)) = config::split(&line) else { continue };
            let conflicts = others.iter().enumerate().filter(|(_, d)| d.keyword == keyword);
            let mut conflicts = conflicts.filter(|(_, d)| !wiring.is_exempt(d));
            if keyword == REVOKED {
                // Keep an existing RevokedKeys file: replacing it would let its keys in again.
                if conflicts.any(|(_, d)| d.condition.is_none() && d.value() != "none") {
                    continue;
                }
            } else if is_option(&keyword)
                || conflicts.any(|(at, d)| at < before_drop_in || d.condition.is_some())
            {
                wiring.overrides.push(line.clone());
            }
            wiring.global.push(line);
        }
        Ok(wiring)
    }

    /// Whether the line is only for accounts that keep their own key command.
    pub fn is_exempt(&self, directive: &Directive) -> bool {
        let accounts = directive.named_accounts();
        !accounts.is_empty() && accounts.iter().all(|name| self.exempt.iter().any(|e| e == name))
    }

    /// The arguments of `keyword` in keyvouch's lines. Empty if the lines do not set it.
    pub fn value(&self, keyword: &str) -> Vec<String> {
        let mut lines = self.global.iter().filter_map(|line| config::split(line));
        lines.find(|(name, _)| name == keyword).map(|(_, value)| value).unwrap_or_default()
    }

    pub fn edits(&self) -> Vec<FileEdit> {
        let text = |heading: &str, lines: &[String]| {
            (!lines.is_empty()).then(|| format!("{heading}{}\n", lines.join("\n")))
        };
        let mut global = text(HEADING, &self.global);
        let condition = match &self.exempt[..] {
            [] => "Match all\n".into(),
            exempt => format!("Match User *,!{}\n", exempt.join(",!")),
        };
        let mut overrides = text(&condition, &self.overrides);
        let drop_in = self.drop_in.as_ref().map(|(path, _)| {
            let text = global.take().map(|global| global + &overrides.take().unwrap_or_default());
            FileEdit::new(path, Content::File(text))
        });
        let blocks = [
            Content::Block(BlockPosition::Top, global),
            Content::Block(BlockPosition::FirstMatch, overrides),
        ];
        drop_in.into_iter().chain(blocks.map(|block| FileEdit::new(&self.main, block))).collect()
    }

    /// The settings that sshd would use with these lines. The real configuration is not changed.
    pub fn preview(&self, sshd: &Sshd) -> Result<EffectiveConfig> {
        let folder = Path::new(PREVIEW);
        let _ = fs::remove_dir_all(folder);
        std::os::unix::fs::DirBuilderExt::mode(&mut fs::DirBuilder::new(), 0o700).create(folder)?;
        let effective = self.copy_to(folder).and_then(|config| {
            let copy = Sshd { directives: config::read(&config)?, config, ..sshd.clone() };
            copy.test()?;
            copy.effective_config()
        });
        let _ = fs::remove_dir_all(folder);
        effective
    }

    fn copy_to(&self, folder: &Path) -> Result<PathBuf> {
        let mut main = fs::read(&self.main)?;
        if let Some((own, include)) = &self.drop_in {
            let mut line = String::from("Include");
            for pattern in include.patterns() {
                let mut files = paths::expand("/".as_ref(), &pattern)?;
                if pattern.parent() == own.parent() && !files.contains(own) {
                    files.push(own.clone());
                    files.sort();
                }
                for file in files {
                    let file = if file == *own { folder.join(NAME) } else { file };
                    let Some(file) = file.to_str().filter(|file| !file.contains(['"', '\n']))
                    else {
                        bail!("sshd includes {}; give it a plainer name", file.display());
                    };
                    line += &format!(" \"{file}\"");
                }
            }
            let mut lines: Vec<_> = main.split(|&byte| byte == b'\n').collect();
            *lines.get_mut(include.line - 1).context("sshd_config has just changed")? =
                line.as_bytes();
            main = lines.join(&b'\n');
        }
        for edit in self.edits() {
            match edit.content {
                Content::Block(position, text) => {
                    main = block::set(&main, position, text.as_deref())?
                }
                Content::File(Some(text)) => fs::write(folder.join(NAME), text)?,
                _ => {}
            }
        }
        fs::write(folder.join("sshd_config"), main)?;
        Ok(folder.join("sshd_config"))
    }
}
