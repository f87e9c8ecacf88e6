<domain type="{{ 'kvm' if kvm else 'qemu' }}">
  <name>{{ name }}</name>
  <uuid>{{ uuid }}</uuid>
  <description>{{ description }}</description>
  <memory unit="b">{{ memory }}</memory>
  <vcpu>{{ cpus }}</vcpu>
  <os {%- if firmware != 'bios' %} firmware="efi"{% endif %}>
    <type arch="x86_64" machine="q35">hvm</type>
    {%- if firmware == 'bios' %}
    <bios useserial="yes" rebootTimeout="10000"/>
    {%- elif firmware == 'uefi' %}
    <firmware><feature name="enrolled-keys" enabled="no"/></firmware>
    {%- else %}
    <firmware>
      <feature name="secure-boot" enabled="yes"/>
      <feature name="enrolled-keys" enabled="yes"/>
    </firmware>
    {%- endif %}
  </os>
  <features><acpi/><apic/></features>
  <cpu mode="{{ 'host-passthrough' if kvm else 'maximum' }}">
    {%- if required %}
    <feature policy="require" name="{{ required }}"/>
    {%- endif %}
    {%- for feature in disabled %}
    <feature policy="disable" name="{{ feature }}"/>
    {%- endfor %}
  </cpu>
  <clock offset="utc"/>
  <devices>
    {%- for nic in nics %}
    <interface type="{{ nic.kind }}">
      <mac address="{{ nic.mac }}"/>
      <source {{ nic.kind }}="{{ nic.network }}"/>
      <model type="virtio"/>
      {#- The firmware has a driver of its own, and the ROM's iPXE cannot start shim. #}
      {%- if firmware != 'bios' %}
      <rom enabled="no"/>
      {%- endif %}
      {%- if loop.first %}
      <boot order="1"/>
      {%- endif %}
    </interface>
    {%- endfor %}
    {%- for disk in disks %}
    <disk type="{{ 'block' if disk.block else 'file' }}" device="disk">
      <driver name="qemu" type="{{ disk.format }}" discard="unmap"/>
      <source {{ 'dev' if disk.block else 'file' }}="{{ disk.path }}"/>
      <target dev="{{ disk.target }}" bus="virtio"/>
      <serial>{{ disk.serial }}</serial>
      <boot order="{{ loop.index + 1 }}"/>
    </disk>
    {%- endfor %}
    <serial type="pty"/>
    <console type="pty"/>
    <video><model type="vga"/></video>
    <rng model="virtio"><backend model="random">/dev/urandom</backend></rng>
    {%- if tpm %}
    <tpm model="tpm-crb"><backend type="emulator" version="2.0"/></tpm>
    {%- endif %}
    <memballoon model="none"/>
  </devices>
</domain>
