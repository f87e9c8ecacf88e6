//! The two things in the SMBIOS table (DMTF DSP0134) that the kernel does not
//! publish as text: the memory that is fitted, and the processor's name.

use super::sysfs::unpadded;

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

    /// The sum of the modules, unless one of them has an unknown size.
    pub fn memory_bytes(&self) -> Option<u64> {
        let is_other_memory = |device: &Structure| {
            self.all(MEMORY_ARRAY).any(|array| {
                array.bytes::<2>(0x02) == device.bytes(0x04)
                    && array.bytes(0x05) != Some([SYSTEM_MEMORY])
            })
        };
        self.all(MEMORY_DEVICE)
            .filter(|device| !is_other_memory(device))
            .try_fold(0, |sum: u64, device| {
                sum.checked_add(device.device_bytes()?)
            })
    }

    pub fn processor(&self) -> Option<String> {
        self.all(PROCESSOR).find_map(|processor| {
            let [version] = processor.bytes(0x10)?;
            let mut strings = processor.strings.split(|byte| *byte == 0);
            unpadded(strings.nth(usize::from(version).checked_sub(1)?)?)
        })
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
            prop_assert_eq!(smbios.processor().unwrap(), "Altra");
        }
    }
}
