//! Where everything goes: each disk's partitions, and what is stacked on them.

use anyhow::{Context, Result, ensure};
use rackd_disk::{END_BYTES, NewPartition, Partition, PartitionType, Role, Scheme, Table};
use rackd_model::{BinaryBytes, DataVolume, Filesystem, Layout, Name, Secret, VolumeMark};
use rackd_protocol::link::agent::VolumeJob;
use std::ops::Range;

pub(super) const MIB: u64 = 1 << 20;
/// Before the data of an array with metadata 1.2. It holds the bitmap, and is room to reshape.
pub(super) const RAID_HEADER: u64 = 16 * MIB;
const LUKS_HEADER: u64 = 16 * MIB;
/// The header, and extents of 4 MiB for each of two roundings.
const LVM_HEADER: u64 = 9 * MIB;
/// A `/boot` that is split off the root holds several kernels, as vendors' own do.
const BOOT_BYTES: u64 = 1 << 30;
/// For a volume that takes what is left. XFS needs 300 MiB.
pub(super) const LEAST_BYTES: u64 = 320 * MIB;

/// What matters here of the image's file systems.
pub(super) struct Shape<'a> {
    pub root: &'a Partition,
    /// `/boot` is a partition of its own.
    pub has_boot: bool,
    pub root_is_ext4: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Content {
    /// These bytes of the image.
    Image(Range<u64>),
    /// The files in the root's `/boot`.
    Boot,
    Empty,
}

/// Partitions, and on them whichever of an array, LUKS, LVM and a file system it has.
#[derive(Clone, Debug)]
pub(super) struct Stack {
    pub mark: VolumeMark,
    pub spec: DataVolume,
    pub key: Option<Secret>,
    pub exists: bool,
    /// By their disks' places. A logical volume in the root's group has none.
    pub members: Vec<(usize, Range<u64>)>,
    pub content: Content,
}

#[derive(Debug)]
pub(super) struct Geometry {
    /// For each disk, the root's first.
    pub disks: Vec<Vec<NewPartition>>,
    /// The root comes first, and a volume that fills what is left comes last.
    pub stacks: Vec<Stack>,
}

impl Stack {
    pub(super) fn new(job: &VolumeJob) -> Self {
        Self {
            mark: job.mark.clone(),
            spec: job.spec.clone(),
            key: job.key.clone(),
            exists: job.exists,
            members: Vec::new(),
            content: Content::Empty,
        }
    }

    /// A further partition of the system, which is mirrored if the root is.
    fn beside(&self, name: &str, content: Content) -> Result<Self> {
        let mut mark = self.mark.clone();
        mark.volume = format!("{}-{name}", Layout::ROOT).parse::<Name>()?;
        let spec = DataVolume {
            raid: self.spec.raid,
            filesystem: (content == Content::Boot).then_some(Filesystem::Ext4),
            ..DataVolume::default()
        };
        Ok(Self {
            mark,
            spec,
            key: None,
            exists: false,
            members: Vec::new(),
            content,
        })
    }

    pub(super) fn name(&self) -> &str {
        self.mark.volume.as_str()
    }

    pub(super) fn title(&self) -> String {
        match self.name().strip_prefix(Layout::ROOT) {
            Some("") => "the root".to_owned(),
            Some(part) => format!("the system's {}", part[1..].replace("part", "partition ")),
            None => format!("volume {}", self.name()),
        }
    }

    /// Firmware or GRUB may read it. Its array then keeps its header at the end, so that
    /// each disk alone looks like the plain file system.
    pub(super) fn is_plain(&self) -> bool {
        self.content != Content::Empty && !self.spec.lvm && self.spec.encrypt.is_none()
    }

    pub(super) fn is_in_root_group(&self) -> bool {
        !self.exists && self.members.is_empty()
    }

    /// Its volume group and logical volume. A group with nothing to hold is left empty.
    pub(super) fn logical(&self) -> Option<(String, Option<&str>)> {
        let spec = &self.spec;
        match self.name() {
            name if self.is_in_root_group() => Some(("vg_root".to_owned(), Some(name))),
            _ if !spec.lvm => None,
            Layout::ROOT => Some(("vg_root".to_owned(), Some(Layout::ROOT))),
            name => {
                let is_used = spec.size.is_some() || spec.filesystem().is_some();
                Some((format!("vg_{name}"), is_used.then_some("data")))
            }
        }
    }

    pub(super) fn mapping(&self) -> String {
        format!("{}_crypt", self.name())
    }

    /// Where the file system lies, if device-mapper names that.
    pub(super) fn mapped(&self) -> Option<String> {
        let name = match self.logical() {
            Some((group, volume)) => [&group, volume?].map(|it| it.replace('-', "--")).join("-"),
            None => self.spec.encrypt.as_ref().map(|_| self.mapping())?,
        };
        Some(format!("/dev/mapper/{name}"))
    }

    /// The size of each of `count` partitions that together hold `bytes`.
    pub(super) fn member_bytes(&self, bytes: u64, count: usize) -> u64 {
        let spec = &self.spec;
        let luks = spec.encrypt.as_ref().map_or(0, |_| LUKS_HEADER);
        let inner = bytes + luks + if spec.lvm { LVM_HEADER } else { 0 };
        let header = spec
            .raid
            .map_or(0, |_| if self.is_plain() { MIB } else { RAID_HEADER });
        (2 * inner)
            .div_ceil(spec.data_halves(count as u64).max(1))
            .next_multiple_of(MIB)
            + header
    }

    fn kind(&self) -> PartitionType {
        match &self.spec {
            DataVolume { raid: Some(_), .. } => PartitionType::RAID,
            DataVolume {
                encrypt: Some(_), ..
            } => PartitionType::LUKS,
            DataVolume { lvm: true, .. } => PartitionType::LVM,
            _ => PartitionType::LINUX,
        }
    }
}

/// Where the last partition may end.
fn end_of(disk_bytes: u64) -> u64 {
    (disk_bytes / MIB * MIB).saturating_sub(END_BYTES)
}

/// The root's disks, which all get the same partitions.
struct System {
    count: usize,
    partitions: Vec<NewPartition>,
    free: Range<u64>,
}

impl System {
    /// Without `bytes`, it takes all that is left, which must hold `least`.
    fn place(
        &mut self,
        stack: &mut Stack,
        new: NewPartition,
        bytes: Option<u64>,
        least: u64,
    ) -> Result<()> {
        let (start, room) = (
            self.free.start,
            self.free.end.saturating_sub(self.free.start),
        );
        let needed = stack.member_bytes(bytes.unwrap_or(least), self.count);
        ensure!(
            needed <= room,
            "{} needs {} of each of the root's disks, and {} are left: lower a size, or choose larger disks",
            stack.title(),
            BinaryBytes(needed),
            BinaryBytes(room)
        );
        self.free.start += bytes.map_or(room, |_| needed);
        let bytes = start..self.free.start;
        stack.members = (0..self.count).map(|disk| (disk, bytes.clone())).collect();
        self.partitions.push(NewPartition { bytes, ..new });
        Ok(())
    }
}

fn own(stack: &Stack, number: u32) -> NewPartition {
    NewPartition {
        number,
        bytes: 0..0,
        kind: stack.kind(),
        name: stack.mark.to_string(),
    }
}

impl Geometry {
    /// `sizes` are those of the volumes' disks, in their order. The image's partitions keep
    /// their numbers, since GRUB for BIOS knows `/boot` by one.
    pub(super) fn new(
        table: &Table,
        shape: Shape,
        volumes: &[VolumeJob],
        sizes: &[u64],
    ) -> Result<Self> {
        let count = volumes[0].disks.len();
        let like = |partition: &Partition| match (&partition.scheme, table.type_of(partition)) {
            (Scheme::Gpt { name, .. }, Some(kind)) => Ok(NewPartition {
                number: partition.number,
                bytes: partition.bytes.clone(),
                kind,
                name: name.clone(),
            }),
            _ => Err(anyhow::anyhow!(
                "a layout needs an image with a GPT, and this one has an MBR"
            )),
        };
        like(shape.root)?;
        let (fixed, mut moved): (Vec<_>, Vec<_>) = table
            .partitions
            .iter()
            .partition(|it| it.role == Role::BiosBoot);
        let start = fixed
            .iter()
            .map(|it| it.bytes.end)
            .fold(END_BYTES, u64::max);
        let least = sizes[..count]
            .iter()
            .min()
            .context("the root has no disk")?;
        let mut system = System {
            count,
            partitions: fixed.into_iter().map(like).collect::<Result<_>>()?,
            free: start.next_multiple_of(MIB)..end_of(*least),
        };
        let mut numbers = (1..).filter(|it| table.partitions.iter().all(|old| old.number != *it));
        let mut number = || numbers.next().unwrap_or_default();
        let length = |partition: &Partition| partition.bytes.end - partition.bytes.start;
        let mut root = Stack {
            content: Content::Image(shape.root.bytes.clone()),
            ..Stack::new(&volumes[0])
        };
        let mut stacks = Vec::new();
        moved.retain(|it| it.number != shape.root.number);
        moved.sort_by_key(|it| it.bytes.start);
        for partition in moved {
            let name = format!("part{}", partition.number);
            let mut stack = root.beside(&name, Content::Image(partition.bytes.clone()))?;
            system.place(&mut stack, like(partition)?, Some(length(partition)), 0)?;
            stacks.push(stack);
        }
        let mut root_number = shape.root.number;
        if !shape.has_boot && !root.is_plain() {
            ensure!(
                shape.root_is_ext4,
                "the image keeps /boot in a root that is not ext4, so its loader could not read it apart: \
                 use an image with a partition for /boot, or a root without lvm and encrypt"
            );
            let mut boot = root.beside("boot", Content::Boot)?;
            let (name, kind) = ("boot".to_owned(), PartitionType::LINUX);
            let new = NewPartition {
                name,
                kind,
                ..like(shape.root)?
            };
            system.place(&mut boot, new, Some(BOOT_BYTES), 0)?;
            stacks.push(boot);
            root_number = number();
        }

        let size = |stack: &Stack| stack.spec.size.map(|it| it.0);
        let image_bytes = length(shape.root);
        ensure!(
            size(&root).is_none_or(|it| it >= image_bytes),
            "the image's root takes {}, which is more than the root's size",
            BinaryBytes(image_bytes)
        );
        let mut shared: Vec<_> = volumes
            .iter()
            .filter(|it| it.spec.disks.is_none())
            .map(Stack::new)
            .collect();
        shared.sort_by_key(|it| it.spec.size.is_none());
        let (in_group, mut least) = (root.spec.lvm, size(&root).unwrap_or(image_bytes));
        if in_group {
            least += shared
                .iter()
                .map(|it| size(it).unwrap_or(LEAST_BYTES) + LVM_HEADER)
                .sum::<u64>();
        }
        let (new, bytes) = (own(&root, root_number), size(&root).filter(|_| !in_group));
        system.place(&mut root, new, bytes, least)?;
        for stack in shared.iter_mut().filter(|_| !in_group) {
            let (new, bytes) = (own(stack, number()), size(stack));
            system.place(
                stack,
                new,
                bytes,
                LEAST_BYTES / 2 * stack.spec.data_halves(count as u64),
            )?;
        }
        stacks.insert(0, root);

        let mut disks = vec![system.partitions; count];
        for job in volumes[1..].iter().filter(|it| it.spec.disks.is_some()) {
            let mut stack = Stack::new(job);
            let sizes = &sizes[disks.len()..][..job.disks.len()];
            let wanted = size(&stack).filter(|_| !job.spec.lvm);
            let wanted = wanted.map(|bytes| END_BYTES + stack.member_bytes(bytes, sizes.len()));
            for own_size in sizes {
                // An array uses no more of any disk than of its smallest.
                let bytes = job.spec.raid.and(sizes.iter().min()).unwrap_or(own_size);
                let bytes = END_BYTES..wanted.unwrap_or(end_of(*bytes));
                stack.members.push((disks.len(), bytes.clone()));
                disks.push(vec![NewPartition {
                    bytes,
                    ..own(&stack, 1)
                }]);
            }
            stacks.push(stack);
        }
        stacks.extend(shared);
        Ok(Self { disks, stacks })
    }

    pub(super) fn boot(&self) -> Option<&Stack> {
        self.stacks.iter().find(|it| it.content == Content::Boot)
    }
}
