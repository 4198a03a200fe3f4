"""What everything else imports: problems, formats, operands, devices and the provider interface."""
