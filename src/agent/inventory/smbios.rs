//! The two things in the SMBIOS table (DMTF DSP0134) that the kernel does not
//! publish as text: the memory that is fitted, and the processor's name.

use super::sysfs::unpadded;
use rackd_model::MemoryModules;

const PROCESSOR: u8 = 4;
const MEMORY_ARRAY: u8 = 16;
const MEMORY_DEVICE: u8 = 17;
const END: u8 = 127;

const HEADER_BYTES: usize = 4;
/// The use of an array that is main memory, and not flash or video memory.
const SYSTEM_MEMORY: u8 = 3;

struct Structure<'a> {
    /// The header and the fields, at the offsets that the standard gives.
    fields: &'a [u8],
    strings: &'a [u8],
}

impl Structure<'_> {
    fn bytes<const N: usize>(&self, offset: usize) -> Option<[u8; N]> {
        self.fields.get(offset..)?.first_chunk().copied()
    }

    /// The string whose number is at `offset`.
    fn string(&self, offset: usize) -> Option<String> {
        let [number] = self.bytes(offset)?;
        let mut strings = self.strings.split(|byte| *byte == 0);
        unpadded(strings.nth(usize::from(number).checked_sub(1)?)?)
    }

    /// What a memory device is, with no slot yet. `None` for an empty one.
    fn module(&self) -> Option<MemoryModules> {
        let kind = match self.bytes::<1>(0x12) {
            Some([0x18]) => Some("DDR3"),
            Some([0x1a]) => Some("DDR4"),
            Some([0x1e]) => Some("LPDDR4"),
            Some([0x22]) => Some("DDR5"),
            Some([0x23]) => Some("LPDDR5"),
            _ => None,
        };
        let speed = |offset| Some(u16::from_le_bytes(self.bytes(offset)?));
        let mut speeds = [0x20, 0x15].into_iter().filter_map(speed);
        let named = |offset| {
            let is_filler = |it: &String| ["Not Specified", "Unknown"].contains(&it.as_str());
            self.string(offset).filter(|it| !is_filler(it))
        };
        Some(MemoryModules {
            size_bytes: self.device_bytes().filter(|bytes| *bytes > 0)?,
            kind: kind.map(str::to_owned),
            speed_mts: speeds.find(|it| (1..u16::MAX).contains(it)).map(u32::from),
            vendor: named(0x17),
            part: named(0x1a),
            slots: Vec::new(),
        })
    }

    /// The size of a memory device, where it is known.
    fn device_bytes(&self) -> Option<u64> {
        Some(match u16::from_le_bytes(self.bytes(0x0c)?) {
            0xffff => return None,
            0x7fff => u64::from(u32::from_le_bytes(self.bytes(0x1c)?) & 0x7fff_ffff) << 20,
            kib @ 0x8000.. => u64::from(kib & 0x7fff) << 10,
            mib => u64::from(mib) << 20,
        })
    }
}

pub struct Smbios<'a>(Vec<Structure<'a>>);

impl<'a> Smbios<'a> {
    /// Keeps the structures that come before any damage.
    pub fn parse(mut table: &'a [u8]) -> Self {
        let mut structures = Vec::new();
        while let [kind, length, ..] = *table
            && kind != END
            && usize::from(length) >= HEADER_BYTES
            && let Some((fields, rest)) = table.split_at_checked(length.into())
            && let Some(end) = rest.windows(2).position(|pair| pair == [0, 0])
        {
            let strings = &rest[..end];
            structures.push(Structure { fields, strings });
            table = &rest[end + 2..];
        }
        Self(structures)
    }

    fn all(&self, kind: u8) -> impl Iterator<Item = &Structure<'a>> {
        self.0.iter().filter(move |it| it.fields[0] == kind)
    }

    fn main_memory(&self) -> impl Iterator<Item = &Structure<'a>> {
        let is_other_memory = move |device: &Structure| {
            self.all(MEMORY_ARRAY).any(|array| {
                array.bytes::<2>(0x02) == device.bytes(0x04)
                    && array.bytes(0x05) != Some([SYSTEM_MEMORY])
            })
        };
        self.all(MEMORY_DEVICE)
            .filter(move |device| !is_other_memory(device))
    }

    /// The sum of the modules, unless one of them has an unknown size.
    pub fn memory_bytes(&self) -> Option<u64> {
        (self.main_memory()).try_fold(0, |sum: u64, device| {
            sum.checked_add(device.device_bytes()?)
        })
    }

    pub fn memory_modules(&self) -> Vec<MemoryModules> {
        let locators = Vec::from_iter(self.main_memory().map(|it| it.string(0x10)));
        let mut kinds: Vec<(MemoryModules, Vec<String>)> = Vec::new();
        for (device, locator) in self.main_memory().zip(&locators) {
            let Some(module) = device.module() else {
                continue;
            };
            // Some boards number the slots of each bank from the start.
            let is_shared = locators.iter().filter(|it| *it == locator).count() > 1;
            let bank = device.string(0x11).filter(|_| is_shared);
            let slot = Vec::from_iter(bank.into_iter().chain(locator.clone())).join(" ");
            match kinds.iter_mut().find(|(kind, _)| *kind == module) {
                Some((_, slots)) => slots.push(slot),
                None => kinds.push((module, vec![slot])),
            }
        }
        let whole = |(kind, slots): (MemoryModules, _)| MemoryModules { slots, ..kind };
        kinds.into_iter().map(whole).collect()
    }

    pub fn processor(&self) -> Option<String> {
        self.all(PROCESSOR).find_map(|it| it.string(0x10))
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use proptest::prelude::*;

    fn structure(kind: u8, fields: &[(usize, &[u8])], strings: &str) -> Vec<u8> {
        let mut bytes = vec![0; 0x28];
        (bytes[0], bytes[1]) = (kind, 0x28);
        for (offset, value) in fields {
            bytes[*offset..][..value.len()].copy_from_slice(value);
        }
        [&bytes, strings.as_bytes(), &[0, 0]].concat()
    }

    pub fn module(array: u8, size: u16, extended: u32) -> Vec<u8> {
        let (size, extended) = (size.to_le_bytes(), extended.to_le_bytes());
        let fields = [(0x04, &[array][..]), (0x0c, &size), (0x1c, &extended)];
        structure(MEMORY_DEVICE, &fields, "DIMM")
    }

    #[test]
    fn memory_is_the_sum_of_the_main_modules() {
        let table = [
            structure(MEMORY_ARRAY, &[(0x02, &[1]), (0x05, &[SYSTEM_MEMORY])], ""),
            structure(MEMORY_ARRAY, &[(0x02, &[2]), (0x05, &[5])], ""),
            module(1, 16384, 0),
            module(1, 0, 0),
            module(1, 0x7fff, 65536),
            module(1, 0x8000 | 512, 0),
            module(2, 16, 0),
        ];
        let total = Smbios::parse(&table.concat()).memory_bytes();
        assert_eq!(total, Some((80 << 30) + (512 << 10)));
    }

    #[test]
    fn modules_that_are_alike_are_listed_together_by_their_slots() {
        let module = |size: u16, strings: &str| {
            let (size, speed) = (size.to_le_bytes(), 4400_u16.to_le_bytes());
            let fields = [
                (0x0c, &size[..]),
                (0x10, &[1, 2, 0x22]),
                (0x17, &[3, 0, 0, 4]),
                (0x20, &speed),
            ];
            structure(MEMORY_DEVICE, &fields, &strings.replace(',', "\0"))
        };
        let table = [
            module(16384, "DIMM 0,CHANNEL A,Samsung,M321 "),
            module(16384, "DIMM 0,CHANNEL B,Samsung,M321 "),
            module(0, "C1,x,NO DIMM,NO DIMM"),
            module(8192, "D1,x,Unknown,Not Specified"),
        ];
        let found = Smbios::parse(&table.concat()).memory_modules();
        assert_eq!(found.len(), 2);
        assert_eq!(found[0].slots, ["CHANNEL A DIMM 0", "CHANNEL B DIMM 0"]);
        let (kind, part) = (found[0].kind.as_deref(), found[0].part.as_deref());
        assert_eq!((kind, part), (Some("DDR5"), Some("M321")));
        assert_eq!(
            (found[1].size_bytes, found[1].speed_mts),
            (8 << 30, Some(4400))
        );
        assert_eq!((&found[1].vendor, &*found[1].slots[0]), (&None, "D1"));
    }

    #[test]
    fn a_module_of_unknown_size_leaves_the_total_unknown() {
        let table = [module(1, 1024, 0), module(1, 0xffff, 0)].concat();
        assert_eq!(Smbios::parse(&table).memory_bytes(), None);
    }

    #[test]
    fn the_processor_is_named_by_its_version() {
        let table = structure(PROCESSOR, &[(0x10, &[2])], "CPU 0\0Neoverse-N1 ");
        assert_eq!(Smbios::parse(&table).processor().unwrap(), "Neoverse-N1");
    }

    proptest! {
        #![proptest_config(rackd_testing::seeded(256))]

        #[test]
        fn damage_loses_nothing_that_comes_before_it(
            damage in prop::collection::vec(prop::sample::select(&[0u8, 1, 4, 16, 17, 255][..]), 0..200),
        ) {
            let good = structure(PROCESSOR, &[(0x10, &[1])], "Altra");
            let table = [good, damage].concat();
            let smbios = Smbios::parse(&table);
            smbios.memory_bytes();
            smbios.memory_modules();
            prop_assert_eq!(smbios.processor().unwrap(), "Altra");
        }
    }
}
