//! `rackctl image`.

use super::{
    checksum::Checksum,
    failure::Usage,
    output::{Context, settled},
    progress::{Board, Row},
    source::Source,
    table::{cell, fields, joined, table_of},
    upload::NewImage,
};
use anyhow::{Context as _, Result, anyhow, ensure};
use indicatif::HumanBytes;
use rackd_lab::Lacking;
use rackd_model::{Arch, Contents, Image, Loader, Name, Payload, Support};
use rackd_recipes as recipes;
use rackd_recipes::{Options, Recipe};
use std::{collections::BTreeMap, path::PathBuf};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add an image from paths or URLs, in place of any with its name
    Add(AddArgs),
    /// Build an image from Debian's packages, and add it
    #[command(after_help = "Examples:
  rackctl image build loaders
  rackctl image build enlist --arch arm64 --agent ./rack-agent-arm64")]
    Build {
        /// One of loaders, enlist, debian-live and debian-ignition
        recipe: Recipe,
        /// amd64 or arm64 [default: amd64]
        #[arg(long)]
        arch: Option<Arch>,
        /// For enlist: the agent to put in [default: rack-agent beside this program]
        #[arg(long, value_name = "PATH")]
        agent: Option<PathBuf>,
    },
    /// List the images
    #[command(after_help = "Example:\n  rackctl image list")]
    List,
    /// Show an image, and what was found inside it
    #[command(after_help = "Example:\n  rackctl image show ubuntu-24.04")]
    Show {
        /// From `rackctl image list`
        name: Name,
    },
    /// Remove an image
    #[command(after_help = "Example:\n  rackctl image remove fcos")]
    Remove {
        /// From `rackctl image list`
        name: Name,
    },
}

impl Command {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        let image = match self {
            Self::List => return context.show(&client.images()?[..], describe),
            Self::Show { name } => {
                return context.show(&client.image(&name)?.image, details);
            }
            Self::Remove { name } => {
                let gone = settled(client.remove_image(&name)?);
                return context.show(&gone, |_| format!("Removed image {name}."));
            }
            Self::Add(args) => args.checked()?,
            Self::Build {
                recipe,
                arch,
                agent,
            } => {
                ensure!(
                    recipe != Recipe::Loaders || arch.is_none(),
                    Usage::new("the loaders serve every architecture: leave out --arch")
                );
                // A build takes minutes, and needs a region to go to.
                client.images()?;
                let arch = arch.unwrap_or(Arch::Amd64);
                build(recipe, &Options { arch, agent })?
            }
        };
        context.show(&image.add(&client)?, |image| match image.contents {
            Some(_) => details(image),
            None => describe(std::slice::from_ref(image)),
        })
    }
}

/// Runs a recipe, showing each slow step.
pub fn build(recipe: Recipe, options: &Options) -> Result<NewImage> {
    let mut board = Board::new(&format!("Building {recipe}"));
    let built = recipes::build(recipe, options, &mut |step| {
        board.show(vec![Row {
            name: recipe.to_string(),
            step: step.to_owned(),
            detail: String::new(),
        }]);
    });
    // A recipe stops at the first program that it misses, and needs none for what is cached.
    let built = built.map_err(|error| match Lacking::default().recipes().check() {
        Ok(()) => error,
        Err(lacking) => anyhow!("{error:#}\n{lacking}"),
    })?;
    Ok(built.into())
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackctl image add ubuntu-24.04 --disk noble-server-cloudimg-amd64.img --checksum SHA256SUMS
  rackctl image add fcos --kernel vmlinuz --initrd initramfs.img --file rootfs=rootfs.img
  rackctl image add d-i --kernel https://mirror.example/linux --initrd https://mirror.example/initrd.gz
  rackctl image add loaders --file undionly.kpxe=./undionly.kpxe")]
pub struct AddArgs {
    /// What profiles call it; `loaders` takes only --file, and keeps its other files
    name: Name,
    /// A disk image to install: qcow2 or raw, plain or in gzip, xz or zstd
    #[arg(long, value_name = "SOURCE", conflicts_with_all = ["kernel", "initrds", "files"])]
    disk: Option<Source>,
    /// A path, or an HTTP or HTTPS URL
    #[arg(long, value_name = "SOURCE")]
    kernel: Option<Source>,
    /// One or more, in the order in which the kernel must get them
    #[arg(long = "initrd", value_name = "SOURCE", num_args = 1..)]
    initrds: Vec<Source>,
    /// A further file, which a profile's cmdline can name
    #[arg(long = "file", value_name = "NAME=SOURCE", value_parser = named_source)]
    files: Vec<(Name, Source)>,
    /// Serve it only to a node that is being deployed with it
    #[arg(long)]
    secret: bool,
    /// amd64 or arm64, where the disk or the kernel does not tell [default: amd64]
    #[arg(long)]
    arch: Option<Arch>,
    /// A SHA-256 or SHA-512, or a list of them such as SHA256SUMS; every file must match one
    #[arg(long = "checksum", value_name = "HEX|FILE|URL")]
    checksums: Vec<Checksum>,
    /// Do not look inside the disk, so that it is compared with no profile or node
    #[arg(long, requires = "disk", conflicts_with_all = ["kernel", "initrds", "files"])]
    no_inspect: bool,
}

impl AddArgs {
    pub fn checked(self) -> Result<NewImage> {
        let mut files = BTreeMap::new();
        for (name, source) in self.files {
            let twice = Usage::new(format!("--file {name} is given twice: keep one"));
            ensure!(files.insert(name, source).is_none(), twice);
        }
        if self.name.as_str() == Image::LOADERS {
            let others = self.kernel.is_some() || !self.initrds.is_empty();
            ensure!(
                !(others || self.secret || self.arch.is_some() || files.is_empty()),
                Usage::new("the loaders take --file NAME=SOURCE, and nothing else")
            );
            for name in files.keys() {
                name.as_str().parse::<Loader>().map_err(Usage::of)?;
            }
        } else {
            ensure!(
                self.kernel.is_some() || self.disk.is_some(),
                Usage::new("an image needs a kernel or a disk: add --kernel or --disk")
            );
        }
        Ok(NewImage {
            name: self.name,
            arch: self.arch,
            secret: self.secret,
            disk: self.disk,
            kernel: self.kernel,
            initrds: self.initrds,
            files,
            checksums: self.checksums,
            inspect: !self.no_inspect,
        })
    }
}

fn named_source(text: &str) -> Result<(Name, Source)> {
    let (name, source) = text
        .split_once('=')
        .context("write it like rootfs=./rootfs.img")?;
    Ok((name.parse()?, source.parse()?))
}

fn describe(images: &[Image]) -> String {
    table_of! { for image in images;
        "NAME" => image.name,
        "ARCH" => cell(image.arch),
        "SIZE" => HumanBytes(image.blobs().map(|blob| blob.size).sum()),
        "SECRET" => if image.secret { "yes" } else { "no" },
        "FILES" => joined(image.parts().into_iter().map(|(name, _)| name), ", "),
        "OS" => cell(image.contents.as_ref().and_then(|it| it.os.as_ref())),
    }
}

fn details(image: &Image) -> String {
    let mut pairs = vec![
        ("name", image.name.to_string()),
        ("arch", cell(image.arch)),
        ("secret", cell(image.secret.then_some("yes"))),
    ];
    if let Payload::Disk(disk) = image.payload {
        let needed = HumanBytes(disk.size_bytes);
        pairs.push(("disk", format!("at least {needed}")));
        let unknown = "not known; `rackctl image add` looks inside when it is added again";
        match &image.contents {
            Some(contents) => pairs.extend(inside(contents)),
            None => pairs.push(("contents", unknown.to_owned())),
        }
    }
    pairs.extend(image.parts().into_iter().map(|(name, blob)| {
        let size = HumanBytes(blob.size);
        ("file", format!("{name}, {size}, SHA-256 {}", blob.sha256))
    }));
    fields(pairs)
}

fn inside(contents: &Contents) -> Vec<(&'static str, String)> {
    let support = |support: Option<Support>| {
        cell(support.map(|it| match it {
            Support::Ready => "yes",
            Support::Absent => "no",
            Support::Disabled => "turned off",
            Support::NoPlace => "no place for its configuration",
        }))
    };
    let modes = contents.boot_modes.as_ref().map(|modes| match modes.len() {
        0 => "none".to_owned(),
        _ => joined(modes, ", "),
    });
    let sectors = contents.sector_bytes.map(|it| format!("{it} bytes"));
    let drivers = Some(contents.drivers.len()).filter(|count| *count > 0);
    let drivers = drivers.map(|it| format!("{it} for networks and disks; --json lists them"));
    let mut pairs = vec![
        ("os", cell(contents.os.as_ref())),
        ("boot modes", cell(modes)),
        ("sectors", cell(sectors)),
        ("cloud-init", support(contents.cloud_init)),
        ("Ignition", support(contents.ignition)),
        ("kernel", joined(&contents.kernels, ", ")),
        ("drivers", cell(drivers)),
    ];
    for (_, value) in pairs.iter_mut().filter(|(_, value)| value.is_empty()) {
        *value = "not known".to_owned();
    }
    pairs.extend(contents.loaders.iter().map(|loader| {
        let sbat = loader.sbat.iter().map(|(name, it)| format!("{name},{it}"));
        ("loader", format!("{} {}", loader.path, joined(sbat, " ")))
    }));
    pairs.extend(contents.unread.iter().map(|it| ("not read", it.clone())));
    pairs
}
