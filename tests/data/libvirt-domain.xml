<domain type="qemu">
  <name>theirs</name>
  <memory unit="MiB">64</memory>
  <os>
    <type arch="x86_64">hvm</type>
    <boot dev="cdrom"/>
  </os>
  <devices>
    <disk type="file" device="cdrom">
      <target dev="hda" bus="ide"/>
    </disk>
    <interface type="bridge">
      <mac address="52:54:00:00:00:01"/>
      <source bridge="br-admin"/>
      <model type="virtio"/>
    </interface>
  </devices>
</domain>
