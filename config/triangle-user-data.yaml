#cloud-config
final_message: This node of the triangle is up.
